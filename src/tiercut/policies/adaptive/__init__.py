"""The default policy: keep to a miss budget on the least energy, from the first frame.

`policy` is the outline. `rates`, `cues` and `links` forecast the links, `drift` follows the tiers' speeds,
`budget` prices a miss, `offers` and `costs` price the actions, and the other files take the four steps.
"""
