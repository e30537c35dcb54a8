"""Authlib's authorization server, and an app that takes its tokens. Usage: oauth_app.py PORT SECONDS"""

import sys
import time
from dataclasses import dataclass

from authlib.integrations.flask_oauth2 import AuthorizationServer, ResourceProtector
from authlib.oauth2.rfc6749 import ClientMixin, TokenMixin, grants
from authlib.oauth2.rfc6750 import BearerTokenValidator
from flask import Flask, request

PORT, SECONDS = map(int, sys.argv[1:])
tokens, refusals = {}, []


@dataclass
class Client(ClientMixin):
    method: str

    def check_client_secret(self, secret):
        return secret == "open sesame+1/2"

    def check_endpoint_auth_method(self, method, endpoint):
        return method == self.method

    def check_grant_type(self, grant_type):
        return True

    def get_allowed_scope(self, scope):
        return scope


@dataclass
class Token(TokenMixin):
    scope: str
    issued_at: float

    def get_scope(self):
        return self.scope

    def is_expired(self):
        return time.time() > self.issued_at + SECONDS

    def is_revoked(self):
        return False


class Grant(grants.ClientCredentialsGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = ("client_secret_basic", "client_secret_post")


class Validator(BearerTokenValidator):
    def authenticate_token(self, text):
        return tokens.get(text)


def save(token, _):
    tokens[token["access_token"]] = Token(token.get("scope"), time.time())


app = Flask(__name__)
app.config["OAUTH2_TOKEN_EXPIRES_IN"] = {"client_credentials": SECONDS}
server = AuthorizationServer(app, lambda name: Client(f"client_secret_{name}"), save)
server.register_grant(Grant)
protected = ResourceProtector()
protected.register_token_validator(Validator())


@app.post("/token")
def token():
    return server.create_token_response()


@app.post("/ask")
@protected("ask")
def ask():
    return {"reply": "It costs 12 euros."} if "message" in request.json else ({"error": "no message"}, 400)


@app.after_request
def count_refusals(response):
    refusals.append(request.path == "/ask" and response.status_code == 401)
    return response


@app.get("/counts")
def counts():
    return {"tokens": len(tokens), "refusals": sum(refusals)}


app.run("127.0.0.1", PORT)
