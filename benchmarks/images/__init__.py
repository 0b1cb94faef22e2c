"""Pretrained image models: beside their own libraries, and on photographs of scenes."""
