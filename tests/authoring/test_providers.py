"""The providers that need no config."""

import pytest

from jr2_harness.protocol.known_providers import KNOWN_PROVIDERS, Quirk
from jr2_trio import Config, Provider


@pytest.fixture(autouse=True)
def nothing_set(monkeypatch):
    for known in KNOWN_PROVIDERS.values():
        monkeypatch.delenv(f"{known.prefix}_API_KEY", raising=False)
        monkeypatch.delenv(f"{known.prefix}_BASE_URL", raising=False)


def test_each_needs_only_its_key_and_that_key_is_a_secret():
    config = Config(name="a")
    keys = {name: provider.key for name, provider in config.all_providers().items()}
    assert (keys.pop("ollama"), keys["google"], keys["groq"]) == (None, "GEMINI_API_KEY", "GROQ_API_KEY")
    assert {"openrouter", "mistral", "deepseek"} < keys.keys()
    assert set(keys.values()) <= config.secret_variables()


def test_openai_is_asked_on_responses_and_a_server_in_its_place_on_chat_completions(monkeypatch):
    assert Config(name="a").all_providers()["openai"].api == "openai-responses"
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost:8000/v1")
    assert Config(name="a").all_providers()["openai"].api == "openai-completions"


@pytest.mark.parametrize("address", ["http://box:11434", "http://box:11434/v1/"])
def test_ollamas_address_may_be_given_with_or_without_its_path(monkeypatch, address):
    monkeypatch.setenv("OLLAMA_BASE_URL", address)
    assert Config(name="a").all_providers()["ollama"].base_url == "http://box:11434/v1"


@pytest.mark.parametrize(("name", "host"), [("mistral", "gateway.example"), ("eu", "api.mistral.ai")])
def test_a_provider_in_the_config_has_the_quirks_of_its_name_or_its_host(name, host):
    own = Provider(name=name, api="openai-completions", base_url=f"https://{host}/v1")
    assert Config(name="a", providers=[own]).all_providers()[name] == own
    assert Quirk.ALTERNATING_ROLES in own.for_harness().quirks
