"""Listing the calls that wait for a person, and acting on them."""

from fastapi import APIRouter, Depends, Response

from reach_console.api.shapes import Completion, Edit, Limit, OnOneCall, Retry, Selection, gives, respond
from reach_console.site import CurrentSite, follow_deploys
from reach_core import ReviewItem

router = APIRouter(dependencies=[Depends(follow_deploys)])


@router.get("/review", responses=gives(list[ReviewItem]))
async def list_review(
    site: CurrentSite, agent: str | None = None, reason: str | None = None, after: str = "", limit: Limit = 100
) -> Response:
    """The calls that wait for a person, oldest first. For the next page, pass the last message id as `after`."""
    return respond(await site.reach.review.list(agent=agent, reason=reason, after=after, limit=limit))


@router.post("/review/retry", responses=gives(list[ReviewItem]))
async def retry_all(site: CurrentSite, body: Selection) -> Response:
    """Retry every matching call, questions and approvals aside, and return those that were retried."""
    return respond(await site.reach.review.retry_all(agent=body.agent, reason=body.reason, by=body.by))


@router.post("/review/discard", responses=gives(list[ReviewItem]))
async def discard_all(site: CurrentSite, body: Selection) -> Response:
    """Discard every matching call, and return those that were discarded."""
    return respond(await site.reach.review.discard_all(agent=body.agent, reason=body.reason, by=body.by))


@router.post("/review/{message_id}/retry", status_code=204)
async def retry(site: CurrentSite, message_id: str, body: Retry | None = None) -> None:
    """Run a call in review, or a failed one, again. If it has cleaned up, give `from_start` or `keep`."""
    body = body or Retry()
    await site.reach.review.retry(
        message_id,
        payload=body.edit,
        max_tokens=body.max_tokens,
        max_cost=body.max_cost,
        from_start=body.from_start,
        keep=body.keep,
        by=body.by,
        edition=body.edition,
    )


@router.post("/review/{message_id}/approve", status_code=204)
async def approve(site: CurrentSite, message_id: str, body: Edit | None = None) -> None:
    """Start a call that waits for approval. `discard` denies it."""
    body = body or Edit()
    await site.reach.review.approve(message_id, payload=body.edit, by=body.by, edition=body.edition)


@router.post("/review/{message_id}/complete", status_code=204)
async def complete(site: CurrentSite, message_id: str, body: Completion) -> None:
    """Give a call its result, or a question its answer."""
    await site.reach.review.complete(message_id, body.result, by=body.by, edition=body.edition)


@router.post("/review/{message_id}/discard", status_code=204)
async def discard(site: CurrentSite, message_id: str, body: OnOneCall | None = None) -> None:
    """Cancel a call in review. Its parent gets `CallFailed`."""
    body = body or OnOneCall()
    await site.reach.review.discard(message_id, by=body.by, edition=body.edition)


@router.post("/review/{message_id}/rollback", status_code=204)
async def rollback(site: CurrentSite, message_id: str, body: Edit | None = None) -> None:
    """Run a finished call and its ancestors again."""
    body = body or Edit()
    await site.reach.review.rollback(message_id, payload=body.edit, by=body.by, edition=body.edition)
