"""The public functions. They join the layers below, and add no logic of their own."""
