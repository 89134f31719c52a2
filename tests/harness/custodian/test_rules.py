"""The rules are pure functions. Nothing here opens a connection."""

import pytest

from jr2_harness.protocol.egress import address_problem, admitting_entry, target_of


@pytest.mark.parametrize(
    ("entry", "target", "admitted"),
    [
        ("files.example.com", "FILES.example.com.:443", True),
        ("files.example.com", "files.example.com:80", True),
        ("files.example.com", "files.example.com:22", False),
        ("files.example.com", "a.files.example.com:443", False),
        ("files.example.com:8443", "files.example.com:443", False),
        ("*.example.com", "a.b.example.com:443", True),
        ("*.example.com", "example.com:443", False),
        ("*.example.com", "notexample.com:443", False),
        ("[2001:db8::1]:8443", "[2001:db8:0::1]:8443", True),
        ("*", "anything.test:443", True),
        ("*", "anything.test:25", False),
    ],
)
def test_an_entry_admits_its_host_on_its_ports(entry, target, admitted):
    assert (admitting_entry([entry], target_of(target, 443)) == entry) is admitted


@pytest.mark.parametrize(
    "address",
    [
        "169.254.169.254",
        "::ffff:169.254.169.254",
        "64:ff9b::a9fe:a9fe",
        "fd00:ec2::254",
        "fe80::1%eth0",
        "0.0.0.0",
        "::",
    ],
)
def test_no_entry_opens_a_metadata_or_unspecified_address(address):
    for entry in ("*", "files.example.com", "localhost:80", "169.254.169.254"):
        assert address_problem(address, entry)


@pytest.mark.parametrize(
    ("address", "entry", "allowed"),
    [
        ("93.184.216.34", "*", True),
        ("10.0.0.5", "mirror.corp.example", True),
        ("10.0.0.5", "*.corp.example", False),
        ("127.0.0.1", "files.example.com", False),
        ("::ffff:127.0.0.1", "*", False),
        ("::1", "localhost:8080", True),
        ("127.0.0.1", "127.0.0.1:8080", True),
    ],
)
def test_a_name_leads_inward_only_if_its_entry_says_so(address, entry, allowed):
    assert (address_problem(address, entry) is None) is allowed
