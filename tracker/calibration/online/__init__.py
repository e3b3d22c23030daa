"""Learns from labels what a running model's inputs mean, and lets that take over once it has proved better.

`features` says what was known at a posterior, `cases` keeps that with the labels, `training` makes a
`revision` of them, a `trial` scores it beside the live beliefs, and the `learner` decides.
"""
