"""Tells epochfs mounts which files a PyTorch DataLoader is about to read.

    imports    waits for torch.utils.data; all that a program without torch loads
    loaders    watches the loader's iterators
    epoch      one pass over a loader: decides how far ahead to plan
    forecast   the coming indices, checked against those really drawn
    samplers   sampler to order
    datasets   index to path
    mounts     path to mount
    plans      what each mount has been told
    control    the requests of fs/protocol.h
    report     messages, and the rule for what may reach the script

The package needs only the standard library. It uses the torch that the script has imported.
"""
