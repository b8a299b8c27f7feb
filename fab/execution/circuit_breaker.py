"""Opening and closing a provider's circuit breaker on behalf of one change."""

import time

from anyio import to_thread

from fab.agents.provider_failures import ProviderFailure
from fab.execution.context import ChangeContext
from supervisor import timestamps
from supervisor.rate_limits import get_breaker_key
from supervisor.record import AttemptRecord
from supervisor.recovery import FailureCause


async def open_breaker(
    context: ChangeContext, record: AttemptRecord, failure: ProviderFailure
) -> None:
    """Suspend launches on the provider or model of the attempt `record`, which had `failure`."""
    store, provider = context.run.worker_pool.rate_limits, record.metadata.provider
    model = record.metadata.model if failure.is_model_specific else ""
    key, is_outage = get_breaker_key(provider, model), failure.cause is FailureCause.TRANSIENT
    store.dir.mkdir(exist_ok=True)
    previous = store.read_rate_limits().get(key)
    times = (record.metadata.started_s or record.started_s, time.time(), failure.reset_s)
    limit = await to_thread.run_sync(
        store.record_rate_limit, key, *times, failure.evidence, is_outage
    )
    if previous is None or limit.since_s != previous.since_s:
        until = timestamps.format_timestamp(limit.until_s)
        condition = "is unavailable" if is_outage else "has hit a limit"
        message = f"{key} {condition}, and is held until {until}"
        context.emit_event(
            "provider-held", message, provider=provider, model=model or None, until=until
        )


async def close_probed_breakers(context: ChangeContext) -> None:
    """Close each circuit breaker whose probe is the worker of this change."""
    store = context.run.worker_pool.rate_limits
    if store.list_probed_keys(context.slot_key):
        await to_thread.run_sync(store.clear_rate_limits, context.slot_key)
