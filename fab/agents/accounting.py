"""The usage of one attempt, where a CLI's totals cover a conversation or are missing. No I/O."""

from collections.abc import Collection
from dataclasses import asdict, replace

from fab.agents.adapters.claude import compute_token_price, read_invocation_usage
from fab.agents.adapters.protocol import Capability, ModelRequest
from fab.agents.stream import StreamReader
from fab.agents.usage import AgentUsage
from supervisor.record import AttemptMetadata


def compute_attempt_usage(
    launched: AttemptMetadata, reported: AgentUsage, stream: StreamReader
) -> AttemptMetadata:
    """Return the usage and conversation fields of an attempt that has ended.

    `launched` has what the earlier attempts have counted, and `reported` the totals in the log.
    """
    capabilities = stream.adapter.capabilities if stream.adapter else Capability(0)
    totals, unpriced_tokens = launched.conversation_totals, launched.unpriced_tokens or 0.0
    usage = reported
    earlier = AgentUsage(**totals) if totals else AgentUsage()
    is_cumulative = Capability.CUMULATIVE_USAGE in capabilities
    if reported == AgentUsage() and (requests := stream.requests.values()):
        usage = _sum_requests(requests, AgentUsage())
        unpriced_tokens += sum(request.weighted_tokens for request in requests)
        if is_cumulative:
            counted = [request for request in requests if request.is_in_next_totals]
            totals = asdict(_sum_requests(counted, earlier))
    elif reported != AgentUsage() and is_cumulative:
        usage, totals = _subtract_totals(reported, earlier), asdict(reported)
        own = read_invocation_usage(stream.final_event or {})
        has_own_usage = "model_usage_since_last_result" in (stream.final_event or {})
        # Claude Code's totals include an attempt that SIGTERM ended, but not one that SIGKILL did.
        if (
            unpriced_tokens
            and has_own_usage
            and (own.input_tokens or 0) < (usage.input_tokens or 0)
        ):
            usage, unpriced_tokens = replace(own, cost_usd=usage.cost_usd), 0.0
    if unpriced_tokens and (price := compute_token_price(stream.final_event or {})):
        cost_usd = round((usage.cost_usd or 0.0) + unpriced_tokens * price, 9)
        usage, unpriced_tokens = replace(usage, cost_usd=cost_usd), 0.0
    return AttemptMetadata(
        **asdict(usage),
        conversation_id=stream.conversation_id or None,
        conversation_totals=totals,
        unpriced_tokens=unpriced_tokens if unpriced_tokens or launched.unpriced_tokens else None,
        context_tokens=stream.context_tokens,
    )


def _sum_requests(requests: Collection[ModelRequest], initial: AgentUsage) -> AgentUsage:
    return AgentUsage(
        (initial.input_tokens or 0) + sum(request.input_tokens for request in requests),
        (initial.output_tokens or 0) + sum(request.output_tokens for request in requests),
        initial.cost_usd,
    )


def _subtract_totals(totals: AgentUsage, earlier: AgentUsage) -> AgentUsage:
    """Return `totals` minus `earlier`, or `totals` if the CLI has restarted its count."""
    differences = {
        name: round(value - (getattr(earlier, name) or 0), 9)
        for name, value in asdict(totals).items()
        if value is not None
    }
    return totals if any(value < 0 for value in differences.values()) else AgentUsage(**differences)
