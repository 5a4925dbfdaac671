"""The installation's certificate authority, which only its sandboxes trust, and its placeholders."""

import functools
import hmac
import ipaddress
import os
import ssl
import tempfile
from datetime import UTC, date, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from wakeful_vault_proxy.stores import Secret

PLACEHOLDER_PREFIX = "wakeful_placeholder_"

_PEM = serialization.Encoding.PEM
_SIGNS_CERTIFICATES = x509.KeyUsage(True, False, False, False, False, True, True, False, False)


def new_root() -> Secret:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"Wakeful sandbox proxy {os.urandom(4).hex()}")
    certificate = (
        _draft(name, name, key, key, days=36500)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
        .sign(key, hashes.SHA256())
    )
    return {
        "key": _key_pem(key).decode(),
        "certificate": certificate.public_bytes(_PEM).decode(),
        "placeholder_key": os.urandom(32).hex(),
    }


class Authority:
    def __init__(self, root: Secret) -> None:
        self.certificate = root["certificate"]
        self._placeholder_key = bytes.fromhex(root["placeholder_key"])
        key = serialization.load_pem_private_key(root["key"].encode(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._key = key
        self._issuer = x509.load_pem_x509_certificate(self.certificate.encode()).subject
        self._contexts = functools.lru_cache(512)(self._new_context)

    def placeholder(self, session_id: str, credential_id: str) -> str:
        """It says nothing of the secret, survives its rotation, and means nothing to another session."""
        digest = hmac.digest(self._placeholder_key, f"{session_id} {credential_id}".encode(), "sha256")
        return PLACEHOLDER_PREFIX + digest[:16].hex()

    def server_context(self, host: str) -> ssl.SSLContext:
        return self._contexts(host, date.today())  # The date keeps an expired one from being reused.

    def issue(self, host: str) -> bytes:
        """A key and a certificate for the host, as PEM."""
        try:
            subject: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            subject = x509.DNSName(host)
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            _draft(_name(host[:64]), self._issuer, key, self._key, days=7)
            .add_extension(x509.SubjectAlternativeName([subject]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        return _key_pem(key) + certificate.public_bytes(_PEM)

    def _new_context(self, host: str, _day: date) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.num_tickets = 0  # Making them costs more than the few clients that resume would save.
        with tempfile.NamedTemporaryFile(buffering=0) as file:  # `ssl` loads a key from nowhere else.
            file.write(self.issue(host))
            context.load_cert_chain(file.name)
        return context


def _draft(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    days: int,
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    validity = now - timedelta(days=1), now + timedelta(days=days)
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *validity)
        # Python 3.13 verifies strictly, and wants both.
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
