from jr2_trio import Agent, Command, Config, Dispatch, Http, Machine, Secret, bearer, effect, file, secret
from jr2_trio.analysis import effect_secrets
from jr2_trio.authoring.machines.compile import compiled


@effect(secrets=["TOOL"])
def look_up() -> None: ...


def chart():
    child = Machine("child")
    child.state("a").invoke(Http("a", "POST", "https://A.test:443/x", auth=bearer(secret("A"))))
    child.state("b").invoke(Http("b", "GET", "https://b.test"))
    machine = Machine("parent")
    machine.state("child").invoke(child)
    machine.state("peer").invoke(
        Dispatch("peer", workflow="w", target={"url": "http://p.test:81", "token": secret("P")})
    )
    machine.state("upload").invoke(Http("upload", "PUT", f"https://u.test/{secret('U')}", body=file("f")))
    machine.state("release").invoke(Command("release", ["make"], env={"KEY": secret("R").path}))
    machine.state("turn").turn(
        Agent("helper", model="anthropic/x", instructions="Help.", tools=[look_up]), prompt="Go."
    )
    return compiled(machine)


def test_each_secret_goes_only_to_the_process_and_the_origin_that_use_it():
    instance, sandbox = (
        effect_secrets.instance_effector_needs([chart()]),
        effect_secrets.sandbox_effector_needs(chart()),
    )
    assert instance.origins == {"https://a.test": ("A",), "https://b.test": (), "http://p.test:81": ("P",)}
    assert (instance.secrets, sandbox.secrets) == (("A", "P"), ("R", "U"))
    assert effect_secrets.function_secrets([chart()]) == ("TOOL",)


def test_an_unlisted_secret_is_refused_and_an_unused_one_is_a_warning():
    listed = [Secret(name=name) for name in ("A", "P", "U", "TOOL", "SPARE")]
    config = Config(name="test", secrets=[*listed, Secret(name="HELD", hosts=["h.test"])])
    [refusal], [warning] = (
        effect_secrets.secret_refusals([chart()], config),
        effect_secrets.secret_warnings([chart()], config),
    )
    assert refusal.startswith('release: the Config lists no secret R. Add Secret(name="R")')
    assert "SPARE" in warning
