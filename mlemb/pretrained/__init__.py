"""Pretrained text and image models: reading them, embedding, and fine-tuning."""
