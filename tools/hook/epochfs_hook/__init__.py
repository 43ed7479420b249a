"""Tells epochfs mounts which files a PyTorch DataLoader is about to read.

    imports     waits for torch.utils.data; all that a program without torch loads
    offspring   does so without a launcher, also in spawned processes
    installer   `epochfs hook`
    refusals    notices attempts to write on a read-only mount
    loaders     watches the loader's iterators
    resolvers   the script's own functions from an index to paths
    descriptors whether the script has closed one of the hook's
    report      messages, and the rule for what may reach the script

Imports point down this list:

    order/      the coming indices
    learn/      index to ranges of files
    sight/      what a sample reads
    fit/        rules from examples
    objects/    what the script's objects hold
    mount/      paths to mounts, and their plans

The package needs only the standard library. It uses the torch, numpy and h5py that the script has
imported.
"""
