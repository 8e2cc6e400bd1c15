"""How a program presents the token."""

import base64
import hmac


def presents(authorization: bytes, token: bytes) -> bool:
    """Whether an Authorization header holds `token`: as a bearer, or as basic auth's password."""
    scheme, _, value = authorization.partition(b" ")
    if scheme.lower() == b"basic":
        try:
            value = base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return False
    elif scheme.lower() != b"bearer":
        return False
    return hmac.compare_digest(value.strip(), token)
