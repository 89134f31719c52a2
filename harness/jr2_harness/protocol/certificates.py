"""The Instance's own CA, and the leaves with which a Custodian answers for a bound host.

Only Sandboxes trust the CA, and its key never reaches one. This module is slow to import.
"""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from .custodian_settings import KeyPair

_AUTHORITY_LIFE = timedelta(days=30 * 365)
_LEAF_LIFE = timedelta(days=365)
_RENEW_WITH = timedelta(days=30)


def new_authority() -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name("jr2 Custodian CA")
    usage = x509.KeyUsage(
        key_cert_sign=True,
        crl_sign=True,
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    draft = (
        _draft(name, name, key, _AUTHORITY_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
    )
    return _pair(draft.sign(key, hashes.SHA256()), key)


def leaf_for(host: str, authority: KeyPair, *, previous: KeyPair | None = None) -> KeyPair:
    """A leaf for `host`: the previous one, unless it is near its end or is another authority's."""
    signer = serialization.load_pem_private_key(authority.key.encode(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    if previous is not None and _still_serves(previous, signed_by):
        return previous
    key = ec.generate_private_key(ec.SECP256R1())
    issuer = x509.load_pem_x509_certificate(authority.certificate.encode()).subject
    draft = (
        _draft(_name("jr2 Custodian"), issuer, key, _LEAF_LIFE)
        .add_extension(x509.SubjectAlternativeName([_alternative_name(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(signed_by, critical=False)
    )
    return _pair(draft.sign(signer, hashes.SHA256()), key)


def _still_serves(leaf: KeyPair, signed_by: x509.AuthorityKeyIdentifier) -> bool:
    certificate = x509.load_pem_x509_certificate(leaf.certificate.encode())
    signer = certificate.extensions.get_extension_for_class(x509.AuthorityKeyIdentifier).value
    return signer == signed_by and certificate.not_valid_after_utc - datetime.now(UTC) > _RENEW_WITH


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # a node's clock may be behind ours
        .not_valid_after(now + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pair(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> KeyPair:
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return KeyPair(certificate=certificate.public_bytes(pem).decode(), key=private.decode())
