"""The search of H1 and L1 strain for bursts.

A shard's strain is whitened (`conditioning`, `series`) and filtered by a bank (`bank`, `fitting`). Each trigger of one
detector is sought in the other, at every time slide (`coincidence`). Pairs are measured (`coherence`), ranked
(`ranking`) and given false-alarm rates (`significance`). `shard` joins the steps that run on a worker.
"""
