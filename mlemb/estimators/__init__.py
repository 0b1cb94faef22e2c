"""The scikit-learn face of the methods. The estimators are imported from ``mlemb`` itself."""
