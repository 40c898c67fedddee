"""The device's power in a measured profile, until `tiercut calibrate` finds the real one."""

COMPUTE_WATTS = 6.4
RADIO_WATTS = 1.3
