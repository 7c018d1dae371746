"""Trading the token for a session."""

from fastapi import APIRouter, Request, Response

from monitor.web.access import COOKIE, SESSION, SIGN_IN, is_token, new_session
from monitor.web.inputs import Form, own_page
from monitor.web.rendering import render, see

router = APIRouter()


@router.get(SIGN_IN)
def ask(request: Request) -> Response:
    wanted = own_page(request.query_params.get("next"))
    return see(wanted) if request.state.admitted else render(request, "sign_in", next=wanted, wrong=False)


@router.post(SIGN_IN)
def sign_in(request: Request, form: Form) -> Response:
    token, wanted = request.app.state.token, own_page(form.get("next"))
    if token and not is_token(form.get("token", ""), token):
        return render(request, "sign_in", 403, next=wanted, wrong=True)
    response = see(wanted)
    if token:
        # Behind a proxy that ends TLS, only the browser's Origin tells the scheme.
        secure = request.headers.get("origin", "").startswith("https://")
        response.set_cookie(COOKIE, new_session(token), int(SESSION.total_seconds()), httponly=True, secure=secure)
    return response


@router.post("/sign-out")
def sign_out() -> Response:
    response = see(SIGN_IN)
    response.delete_cookie(COOKIE)
    return response
