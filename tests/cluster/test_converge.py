"""What `jr2 up` works out before it writes, and the Sandboxes that follow from it."""

import io
import json
import os
import subprocess
import time

import pytest

from jr2_harness.pod import home
from jr2_harness.pod.effector import merged
from jr2_harness.protocol.pod import EGRESS_GROUP, ProviderVerdict
from jr2_trio import (
    Agent,
    Command,
    Config,
    Dispatch,
    Git,
    GitCredential,
    Group,
    Issuer,
    Machine,
    Notify,
    Push,
    Sandbox,
    Secret,
    secret,
    workspace,
)
from jr2_trio.authoring.machines.compile import compiled
from jr2_trio.cluster import names
from jr2_trio.cluster.backend.composing import Composition
from jr2_trio.cluster.blueprint import Blueprint
from jr2_trio.cluster.converge import ssh_keys
from jr2_trio.cluster.converge.applying import with_revision
from jr2_trio.cluster.converge.diagnosis import hints
from jr2_trio.cluster.converge.dialogue import Dialogue, NotConfirmed
from jr2_trio.cluster.converge.fitness import (
    probe_dispatch_targets,
    refuse_foreign_operator,
    refuse_missing_secrets,
    refuse_old,
    refuse_reserved,
)
from jr2_trio.cluster.converge.instance import instance_objects
from jr2_trio.cluster.converge.needs import Needs
from jr2_trio.cluster.converge.nodes import ClusterNode, placement_warnings, platforms_of
from jr2_trio.cluster.converge.preflight import judge
from jr2_trio.cluster.converge.rendering import committable
from jr2_trio.cluster.converge.rollout import is_rolled_out
from jr2_trio.cluster.converge.system import operator_objects
from jr2_trio.cluster.converge.up import is_newer
from jr2_trio.cluster.converge.user_manifests import user_manifests
from jr2_trio.cluster.converge.values import SecretValues
from jr2_trio.cluster.errors import ClusterError
from jr2_trio.cluster.images.map import ImageMap
from jr2_trio.cluster.kube.secrets import secret_values
from jr2_trio.cluster.operator.admission import forbidden
from jr2_trio.cluster.operator.pod import pod_for
from jr2_trio.cluster.resources import SandboxResourceSpec
from jr2_trio.sandbox.port import SandboxError, Size
from jr2_trio.sandbox.specs import sandbox_spec
from jr2_trio.wire.errors import LoadError
from tests.counting import CountingServer
from tests.needs import need_tool

from .objects import pod
from .objects import sandbox as sandbox_resource

CANARIES = {"ANTHROPIC_API_KEY": "canary-model", "HELD": "canary-held", "DEPLOY": "canary-deploy", "GIT": "canary-git"}
CONFIG = Config(
    name="app",
    secrets=[Secret(name="HELD", hosts=["api.example.com"]), Secret(name="DEPLOY")],
    git=Git(credentials=[GitCredential(match="example.com", token="GIT")]),
)
IMAGES = ImageMap(
    **dict.fromkeys(("harness", "custodian", "operator", "orchestrator"), "kit"),
    sandbox={"tools": "built", "root": "rooted"},
    sandbox_user={"built": "", "rooted": "root"},
)
QUIET = Dialogue(lambda line: None, yes=True)


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name, value in CANARIES.items():
        monkeypatch.setenv(name, value)


def needs_of(root, *slots, url="https://example.com/code", config=CONFIG, **options):
    body = Machine("body")
    state = body.state("working")
    for slot in slots:
        state.turn(slot, prompt="Go.") if isinstance(slot, Agent) else state.invoke(slot)
    return Needs(root, config, {"work": compiled(workspace(body, repos={"app": url}, **options))})


def everything(root, **options):
    release = Command("release", ["make"], env={"TOKEN": secret("DEPLOY")})
    return needs_of(root, release, Push("publish"), secrets=["HELD"], **options)


def written(needs, stored=None, dialogue=QUIET):
    values = SecretValues(
        needs, "app", {names.INSTANCE_SECRET: {"JR2_SIGNING_KEY": b"key"}, **(stored or {})}, dialogue
    )
    return values.for_programs() + values.for_git()


def as_stored(objects):
    return {body["metadata"]["name"]: secret_values(body) for body in objects if body["kind"] == "Secret"}


def composed(needs, blueprint=None):
    [options] = needs.workspaces
    spec = sandbox_spec(options, options.plan({}), needs.config, run_id="run", workflow="work", path=(), route=())
    return Composition(spec, blueprint or Blueprint.of(needs.blueprint().config_map()), IMAGES)


def test_the_secrets_of_receivers_and_issuers_reach_only_the_orchestrator(tmp_path, monkeypatch):
    values = {"CHAT_URL": "https://chat.example/canary-chat", "SSO_SECRET": "canary-sso"}
    issuer = Issuer(url="https://sso.example", audience="jr2", groups=[Group(name="all")], client_secret="SSO_SECRET")
    team = {"issuers": [issuer], "notify": [Notify(name="chat", url="CHAT_URL")], "console_url": "https://jr2.example"}
    needs = needs_of(tmp_path, config=CONFIG.model_copy(update=team))
    for name, value in values.items():
        with pytest.raises(LoadError, match=r"CHAT_URL|SSO_SECRET"):
            written(needs)
        monkeypatch.setenv(name, value)
    stored = as_stored(written(needs))
    assert stored.pop("jr2-orchestrator-env") == {name: value.encode() for name, value in values.items()}
    assert not [value for value in values.values() if value in str(stored)]


def test_each_secret_reaches_only_the_container_that_uses_it(tmp_path):
    needs = everything(tmp_path, user="visitor")
    composition = composed(needs)
    sandbox, stored = composition.resource_spec("settings"), as_stored(written(needs))
    volumes = {volume["name"]: json.dumps(volume) for volume in sandbox["volumes"]}

    def canaries(container):
        mounted = " ".join(volumes.get(mount["name"], "") for mount in container["volumeMounts"])
        text = " ".join(str(values) for name, values in stored.items() if f'"{name}"' in mounted)
        return {name for name, value in CANARIES.items() if value in text}

    containers = (sandbox, *sandbox["initContainers"], *sandbox["sidecars"])
    assert {each.get("name", "harness"): canaries(each) for each in containers} == {
        "harness": set(),
        "custodian": {"ANTHROPIC_API_KEY", "HELD"},
        "effector": {"DEPLOY", "GIT"},
        "user": set(),
        "runtime": set(),
        "preflight": set(),
    }
    assert "canary" not in json.dumps(
        [sandbox, composition.settings("app", b"key"), instance_objects(needs, "app", IMAGES)]
    )


def test_the_operator_admits_the_fullest_sandbox_and_a_sweep_sees_all_its_images(tmp_path):
    needs = everything(tmp_path, image="file:images/tools", user="visitor", effector_image="pusher")
    spec = SandboxResourceSpec.model_validate(composed(needs).resource_spec("settings"))
    assert forbidden(spec) == []
    assert spec.images == {"built", "kit", "visitor", "pusher"}


def test_the_fence_comes_first_and_passes_only_the_custodian_and_the_effector_unless_it_is_turned_off(tmp_path):
    def pod_of(**settings):
        config = CONFIG.model_copy(update={"sandbox": Sandbox(**settings)})
        spec = composed(everything(tmp_path, user="visitor", config=config)).resource_spec("settings")
        return pod_for(sandbox_resource(spec=spec), {})["spec"]

    fenced, bare = pod_of(), pod_of(enforce_egress=False, runtime_class="kata")
    containers = {each["name"]: each["securityContext"] for each in (*fenced["initContainers"], *fenced["containers"])}
    assert (
        [name for name, each in containers.items() if "add" in each["capabilities"]] == [*containers][:1] == ["fence"]
    )
    assert [name for name, each in containers.items() if each.get("runAsGroup") == EGRESS_GROUP] == [
        "custodian",
        "effector",
    ]
    assert (bare["initContainers"], bare["runtimeClassName"]) == (fenced["initContainers"][1:], "kata")


def test_a_missing_model_key_is_refused_before_any_cluster_is_asked(tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    needs = needs_of(tmp_path, Agent("coder", model="anthropic/a", instructions=""))
    refuse_missing_secrets(needs, model_keys=False)
    with pytest.raises(LoadError, match=r"ANTHROPIC_API_KEY is not set, and anthropic/a needs it.*`jr2 up` again"):
        refuse_missing_secrets(needs, model_keys=True)


def test_a_home_in_the_image_is_carried_over_with_only_what_has_changed(tmp_path):
    old, new, archive = tmp_path / "old", tmp_path / "new", tmp_path / "home.tar"
    (old / "venv").mkdir(parents=True)
    (old / "venv" / "python").symlink_to("/usr/bin/absent")
    (old / "venv" / "tool").write_text("installed")
    for since, carried in ((time.time() + 60, []), (0, ["python", "tool", "venv"])):
        home.save(old, archive, since=since)
        home.restore(new, archive)
        assert sorted(name for _, folders, files in os.walk(new) for name in folders + files) == carried
    assert (os.readlink(new / "venv" / "python"), (new / "venv" / "tool").read_text()) == (
        "/usr/bin/absent",
        "installed",
    )


def test_what_was_minted_is_kept_and_only_a_changed_value_replaces_the_pod_that_reads_it(tmp_path, monkeypatch):
    needs = needs_of(
        tmp_path, Agent("sorter", model="anthropic/a", instructions="", workspace="none"), secrets=["HELD"]
    )
    first = written(needs)
    assert written(needs, as_stored(first)) == first

    def revisions():
        objects = with_revision([*written(needs, as_stored(first)), *instance_objects(needs, "app", IMAGES)], b"key")
        templates = {
            body["metadata"]["name"]: body["spec"]["template"] for body in objects if "template" in body.get("spec", {})
        }
        return {(name, template["metadata"]["annotations"][names.REVISION]) for name, template in templates.items()}

    before = revisions()
    monkeypatch.setenv("ANTHROPIC_API_KEY", "another-key")
    assert [name for name, _ in revisions() - before] == [names.INSTANCE_HARNESS]


def test_a_missing_secret_is_refused_by_name(tmp_path, monkeypatch):
    for name in ("GIT", "DEPLOY"):
        monkeypatch.delenv(name)
        with pytest.raises(LoadError, match=f"{name} is not set"):
            written(everything(tmp_path))


def test_the_runtime_is_copied_only_into_a_pod_that_has_another_image_than_the_kit(tmp_path):
    assert len(composed(needs_of(tmp_path)).resource_spec("settings")["initContainers"]) == 1
    built = composed(needs_of(tmp_path, image="file:images/tools")).resource_spec("settings")
    assert [(each["name"], each["image"]) for each in built["initContainers"]] == [
        ("custodian", "kit"),
        ("runtime", "kit"),
        ("preflight", "built"),
    ]
    assert built["securityContext"]["runAsUser"] == 1000
    assert (
        "runAsUser"
        not in composed(needs_of(tmp_path, image="host/theirs:1")).resource_spec("settings")["securityContext"]
    )


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"image": "file:images/root"}, "USER 1000"),
        ({"image": "file:images/unbuilt"}, "has not been built"),
        ({"url": "/srv/git/code"}, "a cluster cannot reach"),
        ({"secrets": ["HELD"]}, "no Custodian may hold HELD"),
    ],
)
def test_a_sandbox_that_the_cluster_is_not_prepared_for_is_refused_before_it_is_written(tmp_path, options, said):
    with pytest.raises(SandboxError, match=said):
        composed(needs_of(tmp_path, **options), needs_of(tmp_path).blueprint()).resource_spec("settings")


def test_an_effectors_values_are_merged_by_section():
    assert merged([{"key": "k"}, {"pushes": {"a": 1}}, {"pushes": {"b": 2}}]) == {
        "key": "k",
        "pushes": {"a": 1, "b": 2},
    }


class TestTheSshKey:
    def choose(self, tmp_path, monkeypatch, typed):
        said = []
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        objects = written(needs_of(tmp_path, url="git@other.example:code"), dialogue=Dialogue(said.append, yes=False))
        return as_stored(objects)["jr2-git-ssh"], "\n".join(said)

    def keygen(self, *arguments):
        argv = [need_tool("ssh-keygen"), *map(str, arguments)]
        return subprocess.run(argv, check=True, capture_output=True, text=True).stdout

    def test_a_generated_one_is_shown_by_its_public_half_and_not_asked_for_again(self, tmp_path, monkeypatch):
        stored, said = self.choose(tmp_path, monkeypatch, "1\n\n")
        assert stored["identity.pub"].decode() in said
        assert "PRIVATE" not in said
        again = written(needs_of(tmp_path, url="git@other.example:code"), {"jr2-git-ssh": stored})
        assert as_stored(again)["jr2-git-ssh"] == stored

    @pytest.mark.parametrize("pasted", [False, True])
    def test_a_supplied_one_draws_a_warning_with_its_fingerprint_alone(self, tmp_path, monkeypatch, pasted):
        self.keygen("-t", "ed25519", "-N", "", "-f", key := tmp_path / "key")
        typed = "3\r\n" + key.read_text().replace("\n", "\r\n") if pasted else f"2\n{key}\n"
        stored, said = self.choose(tmp_path, monkeypatch, typed)
        assert stored["identity"].decode() == key.read_text()
        assert f"warning: the ssh key {self.keygen('-l', '-f', key).split()[1]}" in said
        assert key.read_text().splitlines()[2] not in said

    def test_one_with_a_passphrase_and_a_public_one_are_refused(self, tmp_path):
        self.keygen("-t", "ed25519", "-a", "1", "-N", "a passphrase", "-f", tmp_path / "key")
        with pytest.raises(LoadError, match="has a passphrase"):
            ssh_keys.read(tmp_path / "key")
        with pytest.raises(LoadError, match="not an ssh private key"):
            ssh_keys.read(tmp_path / "key.pub")

    def test_no_answer_stops(self, tmp_path, monkeypatch):
        with pytest.raises(NotConfirmed):
            self.choose(tmp_path, monkeypatch, "")


def node(name, architecture="amd64", memory="8Gi", labels=None, **spec):
    status = {"nodeInfo": {"operatingSystem": "linux", "architecture": architecture}}
    status["allocatable"] = {"memory": memory, "cpu": "1900m"}
    return ClusterNode({"metadata": {"name": name, "labels": labels or {}}, "spec": spec, "status": status})


def test_a_workspace_that_no_node_fits_is_a_warning_with_each_nodes_reason():
    pool, taint = {"pool": "agents"}, {"key": "gpu", "value": "yes", "effect": "NoSchedule"}
    nodes = [
        node("drained", "s390x", unschedulable=True),
        node("general"),
        node("small", labels=pool, memory="1048576Ki"),
        node("tainted", "arm64", labels=pool, taints=[taint]),
    ]
    sizes = {"fix": Size(memory=2 << 30, cpu=1)}
    [warning] = placement_warnings(nodes, Sandbox(node_selector=pool), sizes)
    assert warning.splitlines()[1:] == [
        "  drained: it is cordoned",
        "  general: it lacks the label pool=agents",
        "  small: it has 1024Mi and 1.9 cpu",
        "  tainted: its taint gpu:NoSchedule is not tolerated",
    ]
    tolerant = Sandbox(node_selector=pool, tolerations=[{"key": "gpu", "operator": "Exists"}])
    assert list(placement_warnings(nodes, tolerant, sizes)) == []
    assert (platforms_of(nodes, Sandbox()), platforms_of(nodes, tolerant)) == (
        {"linux/amd64"},
        {"linux/amd64", "linux/arm64"},
    )


@pytest.mark.parametrize(
    ("model", "result", "fails"),
    [
        ("own/a", "called", False),
        ("own/a", "busy", False),
        ("openai/a", "text", False),
        ("own/a", "text", True),
        ("openai/a", "failed", True),
    ],
)
def test_the_preflight_fails_on_an_error_and_on_text_from_a_server_of_ones_own(model, result, fails):
    said = []
    try:
        judge([ProviderVerdict(model=model, result=result)], {"own"}, said.append)
    except ClusterError as error:
        said.append(str(error))
    assert (model in said[0], "--skip-provider-preflight" in said[0]) == (True, fails)
    assert said[0].startswith("warning") == (not fails and result != "called")


def test_kubernetes_must_be_1_30_and_the_operator_is_never_downgraded():
    refuse_old("v1.30.0-eks-7f9249a")
    with pytest.raises(ClusterError, match=r"needs 1\.30"):
        refuse_old("v1.9.11")
    assert [is_newer(installed, "0.9.0") for installed in ("0.10.0", "0.9.0", "dev", None)] == [
        True,
        False,
        False,
        False,
    ]


@pytest.mark.parametrize("namespace", ["default", "kube-system", "jr2-system"])
def test_a_namespace_that_down_must_never_empty_is_not_taken(namespace):
    with pytest.raises(ClusterError, match="Name another with -n"):
        refuse_reserved(namespace)


def test_another_jr2s_operator_and_image_map_are_not_taken_for_ours():
    *_, operator = operator_objects("kit", "class")
    refuse_foreign_operator(operator)
    operator["spec"]["template"]["spec"]["containers"][0]["command"] = ["/manager"]
    with pytest.raises(ClusterError, match="cannot share a cluster"):
        refuse_foreign_operator(operator)
    with pytest.raises(ClusterError, match='jr2-images in namespace "app" is not as'):
        ImageMap.of({"metadata": {"namespace": "app"}, "data": {"sandbox": "{"}})


@pytest.mark.parametrize(("updated", "done"), [(1, False), (2, True)])
def test_a_rollout_waits_for_each_node_that_is_wanted_and_for_no_other(updated, done):
    status = {"observedGeneration": 1, "desiredNumberScheduled": 2, "numberReady": 2, "updatedNumberScheduled": updated}
    live = {"kind": "DaemonSet", "metadata": {"generation": 1}, "status": status}
    assert is_rolled_out(live, [pod(), pod(), pod({}, node="down")]) is done


def test_build_places_the_users_manifests_and_leaves_out_their_secrets(tmp_path):
    (tmp_path / "manifests").mkdir()
    (tmp_path / "manifests" / "a.yaml").write_text(
        "{apiVersion: v1, kind: Service, metadata: {name: here}}\n---\n"
        "{apiVersion: v1, kind: Service, metadata: {name: there, namespace: other}}\n---\n"
        "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: canary}}"
    )
    said = []
    assert [body["metadata"]["namespace"] for body in committable(tmp_path, "app", said.append)] == ["app", "other"]
    assert "the Secret login from manifests/ is left out" in said[0]


def test_a_hint_names_the_image_and_the_nodes_platforms():
    [hint] = hints("exec /bin/sh: exec format error", ["host/kit:1-amd64"], ["linux/arm64"])
    assert "host/kit:1-amd64 was not built for the nodes (linux/arm64)" in hint


def test_manifests_are_read_as_people_save_them_and_a_broken_one_is_named_without_its_text(tmp_path):
    (tmp_path / "manifests").mkdir()
    text = "---\r\napiVersion: v1\r\nkind: ConfigMap\r\nmetadata: {name: a}\r\ndata: {word: größe}\r\n---\r\n"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "manifests" / "a.yaml").write_bytes(text.encode(encoding))
        assert [body["data"] for body in user_manifests(tmp_path)] == [{"word": "größe"}]
    for broken, said in (
        ("password: canary: x", "not valid YAML"),
        ("password: *canary", "not valid YAML"),
        ("kind: Secret", "needs apiVersion"),
    ):
        (tmp_path / "manifests" / "b.yaml").write_text(broken)
        with pytest.raises(LoadError, match=f"manifests/b.yaml.* {said}") as refusal:
            user_manifests(tmp_path)
        assert "canary" not in str(refusal.value)


async def test_another_orchestrator_is_probed_with_no_token_and_only_warned_of(tmp_path):
    def answer(call):
        if call.target != "/workflows/silent":
            call.reply_json({}, 200 if call.target == "/workflows/there" else 404)

    said = []
    with CountingServer(answer) as peer:
        target = {"url": peer.url, "token": secret("DEPLOY")}
        slots = [Dispatch(name, workflow=name, target=target) for name in ("there", "missing", "silent")]
        await probe_dispatch_targets(needs_of(tmp_path, *slots), said.append)
    unreached, missing = sorted(said)
    assert unreached.startswith(f"warning: the dispatch target {peer.url} cannot be reached from here")
    assert missing == f"warning: the dispatch target {peer.url} has no Workflow missing"
    assert len(peer.calls) == 3
    assert "canary" not in repr([call.headers for call in peer.calls])
