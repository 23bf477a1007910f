"""The switch: any DataLoader's batches are recorded, with no edit of the script.

Only `batches` imports torch or the engine as it loads. The other modules may load while torch's own import ends.
"""
