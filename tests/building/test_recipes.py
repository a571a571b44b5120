"""Each export recipe that an error or the manual prints, run and compared with the original."""

import re
import textwrap
from pathlib import Path

import numpy as np
import pytest

from tests.building.test_modules import POINTS, Formula, delicate, own
from tests.problem.test_network import run
from verifier import BadInput, build_problem
from verifier.building import export_agent, export_module
from verifier.problem.evaluate import evaluate
from verifier.validation.networks import validated_network

torch = pytest.importorskip("torch")
gymnasium = pytest.importorskip("gymnasium")
sb3 = pytest.importorskip("stable_baselines3")
spaces = gymnasium.spaces

MANUAL = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs" / "networks.md").read_text(), re.DOTALL)
BOX = spaces.Box(np.float32([-0.3, 1]), np.float32([0.6, 5]))
OBSERVATIONS = np.random.default_rng(1).normal(size=(200, 2)).astype(np.float32) * 3


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def printed(name):
    with pytest.raises(BadInput) as refusal:
        validated_network(Path(name))
    return textwrap.dedent(str(refusal.value).partition("\n")[2])


def followed(recipe, points, **names):
    exec(recipe, names)
    return run(validated_network(Path("controller.onnx")), points.astype(float))


def module():
    return Formula(lambda self, x: torch.cat([delicate(self, x), self.linear(x)], 1), linear=torch.nn.Linear(2, 1))


@pytest.mark.parametrize(("name", "dtype"), [("a.pt", "float32"), ("a.pth", "float64"), ("a.ckpt", "float32")])
def test_a_torch_checkpoint(name, dtype):
    dtype, trained = getattr(torch, dtype), module()
    trained.to(dtype).linear.reset_parameters()
    torch.save({"state_dict": trained.state_dict(), "epoch": 3} if "ckpt" in name else trained.state_dict(), name)
    found = followed(printed(name), POINTS, PATH=name, INPUTS=2, model=module())
    np.testing.assert_allclose(found[:, :-1], own(trained, dtype)[:, :-1], rtol=2 * torch.finfo(dtype).eps)
    np.testing.assert_allclose(found[:, -1], own(trained, dtype)[:, -1], atol=100 * torch.finfo(dtype).eps)


@pytest.mark.filterwarnings("ignore:.*LeafSpec")
@pytest.mark.parametrize(
    ("call", "refusal"), [("export_module", BadInput), ("onnx.export", torch.onnx.OnnxExporterError)]
)
def test_the_manual_for_a_module(call, refusal):
    (recipe,) = [block for block in MANUAL if call in block]
    model = Formula(delicate)
    np.testing.assert_allclose(followed(recipe, POINTS, model=model, torch=torch), own(model), rtol=2e-7)
    with pytest.raises(refusal):
        followed(recipe, POINTS, model=Formula(lambda _, x: -0.5 * x if abs(x[0, 0]) < 0.2 else 2 * x), torch=torch)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.keras", "a.h5"])
def test_a_keras_model(name, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    keras = pytest.importorskip("keras")
    layers = keras.layers
    hidden = [layers.Rescaling(1.000008), layers.Dense(4, "tanh"), layers.BatchNormalization(), layers.Dropout(0.5)]
    model = keras.Sequential([keras.Input((2,)), *hidden, layers.Dense(3, "relu"), layers.Dense(1)])
    model.save(name)
    found = followed(printed(name), OBSERVATIONS, PATH=name, INPUTS=2)
    np.testing.assert_allclose(found, model.predict(OBSERVATIONS, verbose=0), atol=1e-6)


class Still(gymnasium.Env):
    observation_space = spaces.Box(-10, 10, (2,))

    def __init__(self, actions):
        self.action_space = actions

    def reset(self, **options):
        return OBSERVATIONS[0], {}

    def step(self, action):
        return OBSERVATIONS[0], 0.0, False, False, {}


def untrained(algorithm, env, policy=None, **options):
    """With weights large enough to reach the ends of the action space."""
    options |= {} if algorithm in ("PPO", "A2C") else {"buffer_size": 1}
    settings = {"net_arch": [6], **(policy or {})}
    agent = getattr(sb3, algorithm)("MlpPolicy", env, policy_kwargs=settings, seed=0, device="cpu", **options)
    for weights in agent.policy.parameters():
        weights.data.normal_(std=0.7)
    return agent


@pytest.mark.parametrize(
    ("algorithm", "actions", "options"),
    [
        ("PPO", BOX, {}),
        ("PPO", BOX, {"use_sde": True, "policy": {"squash_output": True}}),
        ("PPO", spaces.Discrete(3), {}),
        ("A2C", spaces.MultiDiscrete([2, 3]), {}),
        ("A2C", spaces.MultiBinary(2), {}),
        ("A2C", spaces.Box(-1, 1, (1,), np.float64), {}),
        ("SAC", BOX, {}),
        ("SAC", BOX, {"use_sde": True}),
        ("TD3", BOX, {}),
        ("DDPG", BOX, {}),
        ("DQN", spaces.Discrete(4), {}),
    ],
)
def test_an_agent(algorithm, actions, options):
    agent = untrained(algorithm, Still(actions), **options)
    agent.save("agent.zip")
    found = followed(printed("agent.zip").replace("PPO", algorithm), OBSERVATIONS, PATH="agent.zip")
    expected = agent.predict(OBSERVATIONS, deterministic=True)[0].reshape(len(found), -1)
    assert len(np.unique(expected)) > 1
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_the_manual_for_an_agent_with_normalised_observations():
    agent = untrained("SAC", env := normalised(BOX))
    agent.save("agent.zip")
    env.save("vecnormalize.pkl")
    expected = agent.predict(env.normalize_obs(OBSERVATIONS), deterministic=True)[0]
    (recipe,) = [block for block in MANUAL if "export_agent" in block]
    np.testing.assert_allclose(followed(recipe, OBSERVATIONS), expected, atol=2e-5)
    assert export_agent(agent, "own.onnx").read_bytes() == Path("controller.onnx").read_bytes()


def test_an_agent_that_differs_only_where_it_was_trained_is_refused():
    agent = untrained("TD3", env := normalised(BOX))
    env.obs_rms.mean += 3000
    agent.actor.register_forward_hook(lambda _, seen, action: action * (seen[0].abs().amax(1, True) > 2))
    with pytest.raises(BadInput, match="against the agent's predict"):
        export_agent(agent, "controller.onnx")
    assert not Path("controller.onnx").exists()


def test_a_filter_that_no_compared_row_reaches_is_refused():
    agent = untrained("PPO", Still(BOX))
    usual = agent.policy._predict
    agent.policy._predict = lambda seen, **options: usual(seen, **options) * (seen.abs().max() < 1e9)
    with pytest.raises(BadInput, match="`_predict` of its own"):
        export_agent(agent, "controller.onnx")


@pytest.mark.parametrize("name", ["extract_features", "mode", "_normalize_obs"])
def test_any_step_of_the_users_own_is_refused(name):
    agent = untrained("SAC", env := normalised(BOX))
    (owner,) = [part for part in (agent.actor, agent.actor.action_dist, env) if hasattr(part, name)]
    usual = getattr(owner, name)
    setattr(owner, name, lambda *given: usual(*given).clip(-1e9, 1e9))
    with pytest.raises(BadInput, match=f"`{name}` of its own"):
        export_agent(agent, "controller.onnx")


def test_a_squashed_distribution_in_a_policy_that_clips():
    agent = untrained("PPO", Still(BOX))
    agent.policy.action_dist = sb3.common.distributions.SquashedDiagGaussianDistribution(2)
    export_agent(agent, "controller.onnx")
    np.testing.assert_allclose(
        followed("", OBSERVATIONS), agent.predict(OBSERVATIONS, deterministic=True)[0], atol=2e-5
    )


def test_images_and_stacked_frames_are_refused():
    stacked = sb3.common.vec_env.VecFrameStack(normalised(BOX), 2)
    with pytest.raises(BadInput, match="VecFrameStack"):
        export_agent(untrained("PPO", stacked), "controller.onnx")
    (camera := Still(BOX)).observation_space = spaces.Box(0, 255, (1, 2, 2), np.uint8)
    with pytest.raises(BadInput, match="images"):
        export_agent(untrained("PPO", camera), "controller.onnx")


def test_an_export_does_not_replace_its_checkpoint():
    with pytest.raises(BadInput, match=r"ends in \.onnx"):
        export_module(torch.nn.Linear(2, 1), "weights.pt", 2)


@pytest.mark.parametrize("activation", ["tanh", "relu", "sigmoid", "gelu"])
def test_the_file_that_training_writes(activation):
    from verifier.training.networks import as_onnx, unscaled
    from verifier.training.torch_modules import layers_of, perceptron  # it needs torch

    torch.manual_seed(0)
    model, centre, scale = perceptron(2, [5, 3], 2, activation), np.array([0.5, -1]), np.array([2.0, 3])
    layers = unscaled(layers_of(model), (centre, scale), (-centre, scale))
    Path("controller.onnx").write_bytes(as_onnx(layers, activation, (-scale, scale)))
    inner = model(torch.tensor((OBSERVATIONS - centre) / scale).float()).detach().numpy()
    np.testing.assert_allclose(followed("", OBSERVATIONS), np.clip(scale * inner - centre, -scale, scale), atol=1e-5)


def normalised(actions):
    vectorised = sb3.common.vec_env
    env = vectorised.VecNormalize(vectorised.DummyVecEnv([lambda: Still(actions)]), clip_obs=2.1)
    env.obs_rms.update(0.3 * OBSERVATIONS + [1, -2])
    return env


def controlled(inputs, **parts):
    """The inputs that the built problem's controller gives at OBSERVATIONS."""
    parts = {"states": dict.fromkeys("ab", (-9, 9)), "inputs": dict.fromkeys(inputs, (-9, 9))} | parts
    problem = build_problem(guarantees={"gain": {"kind": "lipschitz", "function": "a"}}, **parts)
    return np.transpose(evaluate([*problem.loop.controller.values()], dict(zip("ab", OBSERVATIONS.T, strict=True))))


@pytest.mark.parametrize(
    ("algorithm", "actions"),
    [("PPO", BOX), ("A2C", spaces.MultiDiscrete([2, 3])), ("SAC", BOX), ("TD3", BOX), ("DQN", spaces.Discrete(4))],
)
def test_an_agent_as_the_controller(algorithm, actions):
    agent = untrained(algorithm, env := normalised(actions))
    expected = agent.predict(env.normalize_obs(OBSERVATIONS), deterministic=True)[0].reshape(len(OBSERVATIONS), -1)
    assert len(np.unique(expected)) > 1
    np.testing.assert_allclose(controlled("uv"[: expected.shape[1]], controller=agent), expected, atol=2e-5)


def test_a_loaded_agent_needs_its_normalisation():
    agent = untrained("A2C", env := normalised(spaces.Discrete(3))).learn(5)
    agent.save("agent.zip")
    with pytest.raises(BadInput, match="trained with VecNormalize"):
        controlled("u", controller=(loaded := sb3.A2C.load("agent.zip")))
    found = controlled("u", networks={"policy": (loaded, env)}, controller={"u": "[-2, 0, 2][policy(b, a)]"})
    actions = agent.predict(env.normalize_obs(OBSERVATIONS[:, ::-1]), deterministic=True)[0]
    assert found.ravel().tolist() == (2 * actions - 2).tolist()
    with pytest.raises(BadInput, match="takes 2 numbers, not 3"):
        controlled("u", controller=(loaded, env), states=dict.fromkeys("abc", (-9, 9)))
