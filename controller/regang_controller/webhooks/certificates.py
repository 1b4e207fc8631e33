"""Makes the webhooks' certificate authority, and the serving certificates that it signs."""

import ipaddress
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_LIFE = timedelta(days=365)
_RENEW_BEFORE = timedelta(days=120)
_CLOCK_SKEW = timedelta(hours=1)


@dataclass(frozen=True)
class Authority:
    """Holds the webhooks' certificate authority."""

    certificate: bytes
    key: bytes
    token: str
    """Part of each webhook's URL, which only the API server and its administrators can read."""

    def usable(self, now: float) -> bool:
        """Returns False if the authority is damaged, or due for renewal."""
        try:
            certificate = x509.load_pem_x509_certificate(self.certificate)
            key = serialization.load_pem_private_key(self.key, None)
        except ValueError, TypeError:
            return False
        return (
            self.token.isascii()
            and self.token.isalnum()
            and isinstance(key, ec.EllipticCurvePrivateKey)
            and key.public_key() == certificate.public_key()
            and datetime.fromtimestamp(now, UTC) < certificate.not_valid_after_utc - _RENEW_BEFORE
        )


def new_authority(now: float) -> Authority:
    key = ec.generate_private_key(ec.SECP256R1())
    # Go picks a bundle's entry by name, so each authority has its own.
    name = _name(f"regang webhooks {secrets.token_hex(4)}")
    expiry = datetime.fromtimestamp(now, UTC) + _LIFE
    builder = _builder(name, name, key, now, expiry)
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    return Authority(certificate, _pem(key), secrets.token_hex(16))


def serving_chain(authority: Authority, host: str, now: float) -> bytes:
    """Returns a new key and its certificate, as one PEM file."""
    issuer = x509.load_pem_x509_certificate(authority.certificate)
    signer = serialization.load_pem_private_key(authority.key, None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    try:
        address: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        address = x509.DNSName(host)
    certificate = (
        _builder(_name("regang"), issuer.subject, key, now, issuer.not_valid_after_utc)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(signer, hashes.SHA256())
    )
    return _pem(key) + certificate.public_bytes(serialization.Encoding.PEM)


def _builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    now: float,
    expiry: datetime,
) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime.fromtimestamp(now, UTC) - _CLOCK_SKEW,
        not_valid_after=expiry,
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
