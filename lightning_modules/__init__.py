"""One LightningModule per task, torchmetrics metrics, and callbacks."""
