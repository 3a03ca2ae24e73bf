"""Turning keypoints into tracks."""
