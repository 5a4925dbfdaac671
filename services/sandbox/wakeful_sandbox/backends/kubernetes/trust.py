"""The certificates with which the sandbox service and a pod know each other.

The authority's key is derived from the internal token, so every replica has it and nothing is stored. A pod gets a
certificate that names only itself and cannot be a client's.
"""

import datetime
import hmac
import ssl
import tempfile

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

_AUTHORITY = x509.Name.from_rfc4514_string("CN=Wakeful sandboxes")
# Their life is that of the token, whatever a node's clock says.
_VALIDITY = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 1, 1)
_PEM = serialization.Encoding.PEM


class Trust:
    def __init__(self, internal_token: str) -> None:
        seed = hmac.digest(internal_token.encode(), b"kubernetes sandboxes", "sha256")
        self._key = ec.derive_private_key(int.from_bytes(seed) >> 1 | 1, ec.SECP256R1())  # Below the curve's order.
        self.authority = self._signed(_AUTHORITY, self._key, x509.BasicConstraints(ca=True, path_length=0))
        self.as_client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.as_client.load_verify_locations(cadata=self.authority)
        with tempfile.NamedTemporaryFile("w") as file:
            print(self._identity("service", ExtendedKeyUsageOID.CLIENT_AUTH), file=file, flush=True)
            self.as_client.load_cert_chain(file.name)

    def identity_of(self, box_id: str) -> str:
        return self._identity(box_id, ExtendedKeyUsageOID.SERVER_AUTH)

    def _identity(self, name: str, usage: x509.ObjectIdentifier) -> str:
        """A new key and its certificate."""
        key = ec.generate_private_key(ec.SECP256R1())
        extensions = x509.SubjectAlternativeName([x509.DNSName(name)]), x509.ExtendedKeyUsage([usage])
        private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return private.decode() + self._signed(x509.Name.from_rfc4514_string(f"CN={name}"), key, *extensions)

    def _signed(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> str:
        builder = x509.CertificateBuilder(
            _AUTHORITY, subject, key.public_key(), x509.random_serial_number(), *_VALIDITY
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=True)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM).decode()
