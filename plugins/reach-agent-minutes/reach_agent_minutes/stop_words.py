"""Words that any two texts share, so that they say nothing about a match."""

ENGLISH = """
    a about after again all also am an and any are as at be because been before being both but by can could did do
    does each for from get got had has have he her here him his how i if in into is it its just let may me more most
    much must my need new next no not now of off on one only or other our out over s said shall she should so some
    still such t than that the their them then there these they this those to too until up us very was we were what
    when where whether which while who why will with would yes yet you your
    agreed decided discussed discussion meeting talked team today
"""

CHINESE = """
    我们 你们 他们 大家 这个 那个 一个 一些 一下 什么 没有 可以 需要 应该 已经 目前 今天 进行 以及 并且 但是
    因为 所以 如果 关于 对于 相关 情况 问题 会议 讨论 决定 的 了 是 和 与 吗 呢 吧
"""
