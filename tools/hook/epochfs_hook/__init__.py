"""Tells epochfs mounts which files a PyTorch DataLoader is about to read.

    imports      waits for torch.utils.data; all that a program without torch loads
    loaders      watches the loader's iterators
    epoch        one pass over a loader: decides how far ahead to plan
    forecast     the coming indices, checked against those really drawn
    samplers     sampler to order
    datasets     index to ranges of files
    mounts       path to mount
    plans        what each mount has been told
    control      the requests of fs/protocol.h
    report       messages, and the rule for what may reach the script

Datasets of the script's own are learned by example:

    lessons      what is known of each, and when to look again
    probe        runs a function on them in a forked child
    confine      keeps that child from changing anything
    examples     asks for a few samples there
    spy          notes the rows that they read
    rules        index to row
    layouts      row to ranges
    chunk_index  the stored chunks of an HDF5 dataset
    mappings     address to file
    members      what a dataset object holds

The package needs only the standard library. It uses the torch, numpy and h5py that the script has
imported.
"""
