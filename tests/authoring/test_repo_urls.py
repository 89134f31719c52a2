import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jr2_trio.authoring.repo_urls import identity_of, key_of


@pytest.mark.parametrize(
    "url",
    [
        "https://github.com/Acme/app",
        "https://GitHub.com:443/Acme/app.git/",
        "http://someone@github.com//Acme/./app",
        "ssh://git@github.com:22/Acme/app.git",
        "git+ssh://git@github.com/Acme/other/../app",
        "git://github.com/Acme/app/.git",
        "git@github.com:Acme/app.git",
        "https://github.com/Acme/x/%2e%2e/app",
    ],
)
def test_every_spelling_of_a_repository_has_one_identity(url):
    assert identity_of(url) == "github.com/Acme/app"


def test_a_port_is_part_of_the_identity_and_a_local_path_is_its_own():
    assert identity_of("ssh://git@[::1]:2222/app") == "[::1]:2222/app"
    assert identity_of("/srv/git/../my répo.git") == identity_of("file:///srv/my%20répo") == "/srv/my répo"


@pytest.mark.parametrize(
    "url",
    [
        *("", "app", "./app", "../app.git", "~/app", "/", "https://github.com", "https://github.com/.git", "host:"),
        *("--upload-pack=x:y", "ssh://-oProxyCommand=x/app", "ext::sh -c x", "ftp://example.com/app"),
        *("https://example.com/a?b", "https://example.com/a\\..\\b", "https://example.com/%252e%252e/b"),
        *("https://example.com:port/app", "https://example.com/app\n", "file://example.com/app", "/" + "a" * 3000),
    ],
)
def test_a_url_that_is_unclear_is_refused(url):
    with pytest.raises(ValueError, match=r"Repo url|no path to a repository"):
        identity_of(url)


def test_a_password_in_a_url_is_refused_and_not_repeated():
    with pytest.raises(ValueError, match=r"git\.credentials") as refused:
        identity_of("https://me:hunter2@example.com/app")
    assert "hunter2" not in str(refused.value)


@given(st.text())
def test_a_key_is_always_a_short_dns_label(identity):
    assert re.fullmatch(r"[a-z0-9][a-z0-9-]{0,39}-[0-9a-f]{8}", key_of(identity))
