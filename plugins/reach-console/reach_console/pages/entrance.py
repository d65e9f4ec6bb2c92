"""Signing in and out."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from reach_console.access import begin_session, end_session, is_token
from reach_console.addresses import redirect
from reach_console.forms import LARGEST_KEPT, typed_in
from reach_console.rendering import render

public = APIRouter(max_body_size=LARGEST_KEPT)
router = APIRouter()


@public.get("/sign-in")
async def sign_in_form(request: Request, next: str = "/") -> Response:
    return render(request, "sign_in.html", message="", next=next)


@public.post("/sign-in")
async def sign_in(request: Request, token: Annotated[str, Form()] = "", next: Annotated[str, Form()] = "/") -> Response:
    if not is_token(request, token):
        return render(request, "sign_in.html", 401, message="That is not this console's token.", next=next)
    # A 307 takes the text of a refused form on to its page. That shows it again, since it comes without a form key.
    response = redirect(request, next, 307 if typed_in(request) else 303)
    await begin_session(request, response)
    return response


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    response = redirect(request, "/sign-in")
    await end_session(request, response)
    return response


@router.get("/")
@router.get("/sign-out")  # where signing in leads, if that was the refused request
async def home(request: Request) -> Response:
    return redirect(request, "/tasks")
