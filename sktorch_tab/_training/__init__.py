"""The one training path, and the only place that imports skorch."""
