import pytest

from jr2_trio import Config, Git, GitCredential, LoadError, Provider, Secret
from jr2_trio.authoring.config import GitSigning


def matched(identity, *matches):
    entry = Git(credentials=[GitCredential(match=match) for match in matches]).credential_for(identity)
    return entry and entry.match


def test_the_longest_match_of_whole_segments_wins():
    entries = ("*", "github.com", "GitHub.com/acme/", "github.com/acme/app.git", "/srv/git")
    assert matched("github.com/acme/app", *entries) == "github.com/acme/app"
    assert matched("github.com/acme/apple", *entries) == "github.com/acme"
    assert matched("github.com/acme-evil/app", *entries) == "github.com"
    assert matched("github.com.evil.test/app", *entries) == "*"
    assert matched("/srv/git/app", *entries) == "/srv/git"
    assert matched("/srv/gitlab/app", *entries) is None
    assert matched("/srv/app", "/") == "/"


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: Config(name="My Agents"), "lower-case"),
        (lambda: Config("agents"), "keywords only, such as name="),
        (lambda: Config(name="a", egres=[]), "Did you mean egress?"),
        (lambda: Config(name="a", egress="example.com"), "Config.egress"),
        (lambda: Config(name="a", egress=["https://example.com/"]), "no scheme or path"),
        (lambda: Config(name="a", retention="a week"), "not a duration"),
        (lambda: Config(name="a", env={"https_proxy": "x"}), "jr2 sets https_proxy itself"),
        (lambda: Config(name="a", secrets=[Secret(name="A"), Secret(name="A")]), "A is listed twice"),
        (lambda: Config(name="a", git={"credentials": [{"mach": "x"}]}), "Did you mean match?"),
        (lambda: GitCredential(match="https://github.com/acme"), "no scheme"),
        (lambda: GitCredential(match="git@github.com:acme"), "no scheme"),
        (lambda: GitCredential(match="*", token="TOKEN"), "Name the host"),
        (lambda: GitSigning(name="Bot", email="bot@example.com"), "either ssh_key or gpg_key"),
        (lambda: Secret(name="A", hosts=["*.example.com"]), "no wildcard"),
        (lambda: Secret(name="A", hosts=["http://example.com"]), "https host"),
        (lambda: Secret(name="A", hosts=["example.com"], paths=["/a/../b"]), "no .."),
        (lambda: Secret(name="A", paths=["/a"]), "need hosts"),
        (lambda: Provider(name="x", api="openai-completions", base_url="localhost:80"), "http or https"),
    ],
)
def test_a_mistake_names_the_fix_and_the_line(make, says):
    with pytest.raises(LoadError) as refused:
        make()
    assert says in str(refused.value)
    assert f"test_config.py:{make.__code__.co_firstlineno})" in str(refused.value)


@pytest.mark.parametrize(
    "make",
    [
        lambda value: GitCredential(match="github.com", token=value),
        lambda value: GitCredential(match=f"user:{value}@github.com"),
        lambda value: Secret(name="A", value=value),
        lambda value: Provider(name="x", api="openai-completions", base_url=f"https://u:{value}@example.com"),
        lambda value: Config(name="a", secrets=[Secret(name="CANARY")], env={"AUTH": f"Bearer {value}"}),
    ],
)
def test_a_secret_put_in_the_config_is_refused_without_being_repeated(make, monkeypatch):
    monkeypatch.setenv("CANARY", "ghp_canary123")
    with pytest.raises(LoadError) as refused:
        make("ghp_canary123")
    assert "canary123" not in str(refused.value)


@pytest.mark.parametrize(("value", "says"), [("", "not set"), ("short", "under 8"), (" padded-value", "ASCII")])
def test_an_unusable_value_is_refused_by_its_variable(value, says, monkeypatch):
    monkeypatch.setenv("SOURCE", value)
    with pytest.raises(LoadError, match=f"the variable SOURCE .*{says}"):
        Secret(name="api", env="SOURCE", hosts=["example.com"]).read()


def test_built_in_providers_come_from_the_environment_unless_replaced(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost:8080/v1/")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    gateway = Provider(name="anthropic", api="anthropic-messages", base_url="https://gw.example", key="GW_KEY")
    providers = Config(name="a", providers=[gateway]).all_providers()
    assert providers["anthropic"] == gateway
    assert (providers["openai"].base_url, providers["openai"].key) == ("http://localhost:8080/v1", None)
