"""Refine the network's prediction with a blend model that is estimated for each mark.

Most marks have one uniform ink, and inverting its blend (equation 10 of the paper) is exact where the network is
approximate. The network still decides where the mark is. Pixel lists are float32 RGB in [0, 1], with shape (3, count).
"""
