"""The names of source, configuration and document files."""

# Hosts match it with awk, so it must also be a POSIX extended regular expression.
SOURCE_PATTERN = (
    r"([.](py|pyi|[cm]?[jt]sx?|vue|svelte|go|rs|c|cc|cpp|h|hpp|java|kt|scala|cs|swift|rb|php|pl|lua"
    r"|exs?|erl|hs|ml|clj|dart|zig|sh|bash|sql|proto|graphql|s?css|html|md|rst|toml|ya?ml|json|tf)"
    r"|(^|/)(Makefile|Dockerfile))$"
)
