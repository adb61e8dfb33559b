import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import tomli_w
from typer.testing import CliRunner

from processor.backtest.inference import infer_problem
from processor.cli import app
from processor.topics.reader import TopicReader
from producers import Connection, DriftlineError, Producer
from producers.synthetic import offers
from producers.tables import TableOptions
from tests.support.engines import OFFERS

RATES = {"north": {"left": 0.6, "right": 0.2}, "south": {"left": 0.1, "right": 0.5}}


def run(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)


def settings_file(folder, stream, **more):
    (path := folder / "offers.toml").write_text(tomli_w.dumps({"streams": {"s": stream}, **more}))
    return path


@pytest.fixture
def log(tmp_path):
    """The old policy mostly took the worse action."""
    random, rows = np.random.default_rng(0), []
    for region in random.choice(list(RATES), 1500):
        worse, better = sorted(RATES[region], key=RATES[region].get)
        action, propensity = (worse, 0.7) if random.random() < 0.7 else (better, 0.3)
        click = int(random.random() < RATES[region][action])
        rows.append((random.normal(), region, action, propensity, click))
    columns = ["price", "region", "action", "propensity", "y"]
    pd.DataFrame(rows, columns=columns).to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


@pytest.mark.parametrize("delay", [0, 20])
def test_a_log_gives_what_its_own_picks_would_have_earned(log, tmp_path, delay):
    served, config = tmp_path / "served", settings_file(tmp_path, OFFERS)
    options = "--config", config, "--delay", delay, "--predictions", served, "--json"
    result, table = json.loads(run("evaluate", log, *options).stdout), pd.read_csv(log)
    picks = [json.loads(line)["probabilities"] for line in served.read_text().splitlines()]
    earned = (
        sum(chance * RATES[region][action] for action, chance in pick.items())
        for pick, region in zip(picks, table.region, strict=True)
    )
    policy, truth = result["policy"], np.mean(list(earned))
    assert truth > 0.5
    assert truth - 0.1 < policy["lower"] < truth < policy["upper"] < truth + 0.1
    assert policy["logged"] == pytest.approx(table.y.mean())
    for action, rows in table.groupby("action"):
        assert result["actions"][action]["reward"] == pytest.approx(rows.y.mean())


def test_a_log_that_is_no_trial_gives_no_estimate_without_its_propensities(log, tmp_path):
    pd.read_csv(log).drop(columns="propensity").to_csv(log, index=False)
    options = "evaluate", log, "--config", settings_file(tmp_path, OFFERS)
    result = json.loads(run(*options, "--json", "--plot", tmp_path / "a.png").stdout)
    assert "go by 'region'" in result["policy_unknown"]
    assert [result["policy"][name] for name in ("value", "lower", "upper")] == [None] * 3
    assert result["metrics"]["value"] is None
    assert "--propensity" in run(*options).stdout


def test_the_columns_of_a_log_are_no_features(log):
    keys = infer_problem(log, TableOptions(target="y"), "choice").keys
    assert (keys["actions"], keys["features"]) == (["left", "right"], ["price", "region"])

    problem = infer_problem(log, TableOptions(target="y", action="region", exclude=("propensity",)))
    assert (problem.keys["task"], problem.keys["action_field"]) == ("choice", "region")
    assert "taken for a trial" in problem.notes[-1]

    with pytest.raises(DriftlineError, match="among 2 to 100 actions"):
        infer_problem(log, TableOptions(target="y", action="price"))


def test_late_rewards_on_a_topic_are_not_credited_to_a_replay(
    bootstrap_servers, unique_name, tmp_path
):
    with Producer(unique_name, Connection(bootstrap_servers=bootstrap_servers)) as producer:
        producer.send({"id": 1, "price": 1})
    config = settings_file(tmp_path, OFFERS, kafka={"bootstrap_servers": bootstrap_servers})
    with pytest.raises(DriftlineError, match="makes picks of its own"):
        run("evaluate", "--topic", unique_name, "--config", config)


def test_the_shop_rewards_the_offer_that_it_is_told_to_show(
    bootstrap_servers, unique_name, tmp_path
):
    stream = OFFERS | {"actions": list(offers.OFFERS), "topic": unique_name}
    kafka = {"bootstrap_servers": bootstrap_servers}
    config = settings_file(tmp_path, stream, name=unique_name, kafka=kafka)
    connection, chances, done = Connection(**kafka), {}, threading.Event()

    def give_discounts(reader, picks):
        while not done.is_set():
            for event in (json.loads(record.value) for record in reader.poll()):
                if "y" not in event:
                    chances[event["id"]] = offers.Shop().chances(event)["discount"]
                    picks.send({"predictions": [{"id": event["id"], "action": "discount"}]})

    with (
        Producer(unique_name, connection),
        Producer(f"{unique_name}.predictions", connection) as picks,
        TopicReader(connection, [unique_name]) as reader,
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(give_discounts, reader, picks)
        try:
            printed = run("produce", "offers", config, "--steps", 300, "--rate", 0).stdout
        finally:
            done.set()
    with TopicReader(connection, [unique_name]) as reader:
        events = [json.loads(record.value) for record in reader.read_to_end()]
    sales = {event["id"]: event["y"] for event in events if event.get("action") == "discount"}
    assert f"300 visitors: {np.mean(list(sales.values())):.1%}" in printed
    likely, unlikely = ([sales[n] for n in sales if (chances[n] > 0.2) == side] for side in (1, 0))
    assert np.mean(likely) > 0.25 > 0.2 > np.mean(unlikely)
