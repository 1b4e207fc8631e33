"""The sandbox's one certificate, and kubeconfig files that trust it."""

import base64
import ipaddress
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from regang_sandbox.processes import LOOPBACK
from regang_sandbox.real.network import GATEWAY

# Real nodes find the API server at the gateway, and their pods at the first Service address.
_ADDRESSES = (LOOPBACK, GATEWAY, "10.96.0.1")


class Credentials:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.certificate = folder / "sandbox.crt"
        self.key = folder / "sandbox.key"
        self.token_file = folder / "tokens.csv"
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "regang-sandbox")])
        addresses = [x509.IPAddress(ipaddress.ip_address(each)) for each in _ADDRESSES]
        now = datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=365))
            .add_extension(x509.SubjectAlternativeName(addresses), critical=False)
            .sign(key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        self.certificate.write_bytes(certificate.public_bytes(pem))
        layout = serialization.PrivateFormat.TraditionalOpenSSL
        self.key.write_bytes(key.private_bytes(pem, layout, serialization.NoEncryption()))

    def add_user(self, user: str, group: str) -> str:
        """A token for `user`, which the API server accepts from its next start."""
        token = secrets.token_hex(16)
        with self.token_file.open("a") as tokens:
            tokens.write(f"{token},{user},{user},{group}\n")
        return token

    def kubeconfig(
        self, name: str, server: str, token: str | Path, namespace: str = "default"
    ) -> Path:
        """`token` is the token itself, or a file that holds it."""
        authority = base64.b64encode(self.certificate.read_bytes()).decode()
        cluster = {"server": server, "certificate-authority-data": authority}
        user = {"token": token} if isinstance(token, str) else {"tokenFile": str(token)}
        context = {"cluster": "sandbox", "user": name, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "sandbox", "context": context}],
            "current-context": "sandbox",
        }
        path = self._folder / f"{name}.kubeconfig"
        path.write_text(yaml.safe_dump(config))
        return path
