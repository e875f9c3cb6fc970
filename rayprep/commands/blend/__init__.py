"""The job of `blend`. It never holds the order of the whole corpus, which each document's key defines.

    exclusion.py   ->   drawing.py       ->   shuffling.py                      ->   job.py
    which documents     how many copies       scatters the copies into buckets,      writes the
    are left out        of each are taken     and sorts each bucket by key           manifest

A *source* is a corpus that documents are taken from, and its *quota* is the number of tokens to take. An
*epoch* has one copy of each document of a source that is not excluded. A quota is some whole epochs, and then
a *draw*: the documents with the lowest random *tickets*. A copy's *key* decides its place in the blend.
"""
