"""Joins an uploaded price list with the inventory API, and plots what each item's stock is worth."""

import host
import matplotlib.pyplot as plt
import pandas as pd

stock = pd.DataFrame(host.get("/items")["items"]).merge(pd.read_csv("prices.csv"), on="id")
stock["value"] = stock["onHand"] * stock["price"]
stock.sort_values("value").plot.barh(x="id", y="value", legend=False, title="Value of stock")
plt.savefig("value.png", bbox_inches="tight")
print(f"stock is worth {stock['value'].sum():.2f}")
