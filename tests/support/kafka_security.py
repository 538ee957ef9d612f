"""A broker with every kind of secured listener, its certificates, and a token endpoint."""

import base64
import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

from tests.support.kafka_cluster import USES_ZOOKEEPER, KafkaCluster

PASSWORD = "correct-horse"
SESSION_MS = 1500
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
_SECURITY = "org.apache.kafka.common.security"


def make_certificates(folder):
    """Write NAME.pem and NAME.key for `ca`, `broker`, `client` and `stranger`, another CA.

    Of the two revocation lists, `revoked.crl` names the broker and `empty.crl` nobody.
    """

    def openssl(*arguments):
        subprocess.run(["openssl", *arguments], cwd=folder, check=True, capture_output=True)

    def make(name, *arguments, password=None):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", f"{name}.key"]
        key += ["-passout", f"pass:{password}"] if password else ["-nodes"]
        openssl("req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *arguments)

    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    make("ca", "-addext", "keyUsage=keyCertSign,cRLSign")
    make("stranger")
    make("broker", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    make("client", *signed, password=PASSWORD)
    (folder / "index").touch()
    (folder / "ca.cnf").write_text("[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256")
    authority = ["ca", "-config", "ca.cnf", "-cert", "ca.pem", "-keyfile", "ca.key"]
    openssl(*authority, "-gencrl", "-crldays", "2", "-out", "empty.crl")
    openssl(*authority, "-revoke", "broker.pem")
    openssl(*authority, "-gencrl", "-crldays", "2", "-out", "revoked.crl")


def secured_cluster(folder, **more_listeners):
    """Listeners TLS, MTLS, SASL (over TLS) and CLEAR (SASL without TLS). The user is `monitor`."""
    make_certificates(folder)
    # Kafka 2.8 takes a key without a password only as a setting, not from a file.
    key, chain = (
        " ".join((folder / f"broker.{end}").read_text().split()) for end in ("key", "pem")
    )
    plain = f'{_SECURITY}.plain.PlainLoginModule required user_monitor="{PASSWORD}";'
    scram = f"{_SECURITY}.scram.ScramLoginModule required;"
    # Kafka's default validator takes unsigned tokens, and checks their subject and expiry.
    oauth = f"{_SECURITY}.oauthbearer.OAuthBearerLoginModule required"
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.key": key,
        "ssl.keystore.certificate.chain": chain,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "listener.name.mtls.ssl.client.auth": "required",
        "listener.name.sasl.sasl.enabled.mechanisms": ",".join(_MECHANISMS),
        "listener.name.sasl.plain.sasl.jaas.config": plain,
        "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.sasl.scram-sha-512.sasl.jaas.config": scram,
        "listener.name.sasl.oauthbearer.sasl.jaas.config": (
            f'{oauth} unsecuredLoginStringClaim_sub="broker";'
        ),
        "listener.name.clear.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.clear.plain.sasl.jaas.config": plain,
        "listener.name.clear.plain.connections.max.reauth.ms": SESSION_MS,
        "authorizer.class.name": (
            "kafka.security.authorizer.AclAuthorizer"
            if USES_ZOOKEEPER
            else "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
        ),
        # With tiered storage, Kafka 3.7 can take minutes to stop soon after a start.
        "remote.log.storage.system.enable": "false",
        "super.users": "User:ANONYMOUS",
        "allow.everyone.if.no.acl.found": "true",
    }
    listeners = {"TLS": "SSL", "MTLS": "SSL", "SASL": "SASL_SSL", "CLEAR": "SASL_PLAINTEXT"}
    return KafkaCluster(folder, listeners=listeners | more_listeners, settings=settings)


class TokenEndpoint(HTTPServer):
    """Grants tokens to the client `monitor`. A context manager."""

    def __init__(self, life_s=3600):
        super().__init__(("127.0.0.1", 0), _Grant)
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        self.life_s, self.forms = life_s, []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Grant(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.forms.append(parse_qs(form))
        login = base64.b64encode(f"monitor:{PASSWORD}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {login}":
            return self.send_error(401)
        claims = {"sub": "monitor", "exp": time.time() + self.server.life_s}
        parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
        token = "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(
            json.dumps({"access_token": token, "expires_in": self.server.life_s}).encode()
        )

    def log_message(self, *_):
        pass
