"""The processes in which a study's steps run. docs/architecture.md draws them."""
