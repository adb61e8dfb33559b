"""Write 5,000 made-up payments, with whether each was a fraud, into the current folder."""

import csv
import math
import random
from pathlib import Path

random.seed(0)
with Path("payments.csv").open("w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["amount", "account_days", "channel", "fraud"])
    for _ in range(5000):
        amount, days = round(random.gammavariate(2, 40), 2), random.randint(0, 1000)
        channel = random.choice(["shop", "app", "web"])
        log_odds = -4 + amount / 60 - days / 200 + 1.5 * (channel == "web")
        writer.writerow(
            [amount, days, channel, int(random.random() < 1 / (1 + math.exp(-log_odds)))]
        )
