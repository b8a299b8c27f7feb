"""The tools of the result bus. Each docstring is the description that the model gets."""

from typing import Annotated

from pydantic import Field

from fab.bus.channel import get_channel
from fab.bus.envelope import Envelope
from fab.mcp_server import models
from fab.mcp_server.models import ChangeRef, Offset
from fab.project import require_project

_PAGE_RESULT_COUNT = 20


def post_result(
    change: ChangeRef,
    agent: Annotated[str, Field(description="The name of the posting agent.")],
    summary: Annotated[str, Field(description="One line for the listing.")],
    payload: str = "",
    key: Annotated[str, Field(description="A repeated post with this key is ignored.")] = "",
) -> models.BusResult:
    """Post a result on a change's bus, for other agents to read."""
    envelope = Envelope(agent, summary, payload.encode(), key)
    posted = get_channel(require_project(), change).post_envelope(envelope)
    return models.BusResult.model_validate(posted)


def list_results(change: ChangeRef, offset: Offset = 0) -> models.BusManifest:
    """List the summaries of the results on a change's bus."""
    results = get_channel(require_project(), change).list_results()
    end = offset + _PAGE_RESULT_COUNT
    return models.BusManifest(
        results=[models.BusResult.model_validate(posted) for posted in results[offset:end]],
        total_count=len(results),
        next_offset=models.get_next_offset(end, len(results)),
    )


def read_result(
    change: ChangeRef,
    result_id: Annotated[str, Field(description="Such as R-001.")],
    offset: Offset = 0,
) -> models.TextPage:
    """Read the payload of a result on a change's bus, or its summary if it has none."""
    posted, payload = get_channel(require_project(), change).read_result(result_id)
    return models.TextPage.create_page(payload.decode(errors="replace") or posted.summary, offset)
