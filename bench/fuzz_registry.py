"""The readers to fuzz, by name."""

READERS = {}


def register_reader(*samples):
    """Return a decorator that registers a `read_NAME(source)` function with its valid `samples`."""

    def register(read):
        READERS[read.__name__.removeprefix("read_")] = read, samples
        return read

    return register
