"""`fab bus`."""

import os
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from fab.bus.channel import Channel, get_channel
from fab.bus.envelope import MAX_PAYLOAD_BYTES, Envelope, PostedResult
from fab.cli.lazy_group import CommandGroup
from fab.cli.output import print_json, print_table
from fab.cli.params import ChangeArg, JsonFlag
from fab.project import find_project, require_project
from supervisor.errors import UsageError
from supervisor.text import strip_control_characters

group = CommandGroup(
    "Pass results between agents through files.\n\n"
    "Workers post results. The coordinator reads the summaries, then only the payloads it "
    "needs.\n\n"
    'Example:\n  fab bus post ab12 --agent explore --summary "3 callers" --blob notes.md\n'
    "  fab bus manifest ab12\n  fab bus read ab12 R-001"
)

AgentOption = Annotated[str, typer.Option(help="The name of the posting agent.")]
SummaryOption = Annotated[str, typer.Option(help="One line for the manifest.")]
ResultOption = Annotated[str | None, typer.Option(metavar="TEXT", help="The payload.")]
BlobOption = Annotated[
    str | None, typer.Option(metavar="PATH", help="A file to copy as the payload; - is stdin.")
]
KeyOption = Annotated[str, typer.Option(help="Idempotency key: a repeated post is ignored.")]
HOST_OPTION = typer.Option(
    metavar="HOST[:DIR]",
    help="Post to the project on this host. Default DIR: this project's path, under its $HOME.",
)


@group.command("post")
def post_result(
    change: ChangeArg,
    agent: AgentOption,
    summary: SummaryOption,
    result: ResultOption = None,
    blob: BlobOption = None,
    key: KeyOption = "",
    remote: Annotated[str | None, HOST_OPTION] = None,
    as_json: JsonFlag = False,
) -> None:
    """Post a result and print its id.

    A payload of 2,048 bytes or more is stored in a separate file, called a blob.

    Example:
      fab bus post ab12 --agent explore --summary "3 callers" --result "a.py b.py c.py"
      make test 2>&1 | fab bus post ab12 --agent tests --summary "2 failures" --blob -
      fab bus post ab12 --agent explore --summary "3 callers" --remote gpu1:~/src/app
    """
    if result is not None and blob is not None:
        raise UsageError("give --result or --blob, not both")
    channel = get_channel(require_project(), change) if remote is None else None
    payload = os.fsencode(result or "")
    if blob is not None:
        with sys.stdin.buffer if blob == "-" else open(blob, "rb") as file:
            payload = file.read(MAX_PAYLOAD_BYTES + 1)
    envelope = Envelope(agent, summary, payload, key)
    if channel:
        record = _serialize_result(channel, channel.post_envelope(envelope))
    else:
        record = _post_to_remote(remote or "", change, envelope)
    if as_json:
        print_json(record)
    else:
        print(strip_control_characters(str(record["id"])))


@group.command("manifest")
def list_results(change: ChangeArg, as_json: JsonFlag = False) -> None:
    """List a change's results, without their payloads.

    Example:
      fab bus manifest ab12
    """
    channel = get_channel(require_project(), change)
    results = channel.list_results()
    if as_json:
        print_json([_serialize_result(channel, posted) for posted in results])
    elif results:
        rows = [
            (
                posted.id,
                posted.agent,
                posted.size_bytes,
                "blob" if posted.result is None else "inline",
                posted.summary,
            )
            for posted in results
        ]
        print_table(("ID", "AGENT", "BYTES", "STORED", "SUMMARY"), rows)
    else:
        print("No results.")


@group.command("read")
def read_result(
    change: ChangeArg,
    result_id: Annotated[str, typer.Argument(metavar="ID", help="Such as R-001.")],
    as_json: JsonFlag = False,
) -> None:
    """Print a result's payload, byte for byte, or its summary if it has none.

    Control characters are removed when stdout is a terminal. --json prints the whole record
    instead, with the payload in `result` or its path in `blob`.

    Example:
      fab bus read ab12 R-001
    """
    channel = get_channel(require_project(), change)
    posted, payload = channel.read_result(result_id)
    if as_json:
        print_json(_serialize_result(channel, posted) | {"result": posted.result})
    elif payload and not sys.stdout.isatty():
        sys.stdout.buffer.write(payload)
    else:
        text = payload.decode(errors="replace") or posted.summary
        print(strip_control_characters(text).removesuffix("\n"))


@group.command("clear")
def clear_results(change: ChangeArg) -> None:
    """Remove all of a change's results.

    Example:
      fab bus clear ab12
    """
    count = get_channel(require_project(), change).clear_results()
    print(f"Cleared {count} result{'' if count == 1 else 's'}.")


def _serialize_result(channel: Channel, posted: PostedResult) -> dict[str, object]:
    record = asdict(posted)
    is_blob = record.pop("result") is None
    return record | {"blob": str(channel.get_blob_path(posted)) if is_blob else None}


def _post_to_remote(remote: str, change: str, envelope: Envelope) -> dict[str, object]:
    import anyio

    from fab.bus.remote import get_remote_project_path, post_to_host
    from fab.config.cascade import load_config
    from fab.execution.host_config import get_host

    name, _, remote_directory = remote.partition(":")
    host = get_host(load_config(find_project()), name)
    remote_directory = remote_directory or get_remote_project_path(require_project().checkout.root)
    return anyio.run(post_to_host, host.spec, remote_directory, change, envelope)
