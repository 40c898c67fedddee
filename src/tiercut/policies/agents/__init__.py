"""The eyewear paper's five tabular agents (Kambale et al.)."""
