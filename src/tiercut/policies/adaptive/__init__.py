"""The default policy: keep to a miss budget on the least energy, from the first frame.

`policy` is the outline, and `probing`, `choosing`, `reviewing` and `learning` are its four steps.
`rates`, `cues` and `links` forecast the links; `drift` and `speeds` follow the tiers; `budget` prices a miss.
`terms`, `offers`, `costs`, `hedging` and `pricing` price an action, and `search` finds the cheapest.
"""
