"""Pretrained text models: reading them, embedding texts, and fine-tuning."""
