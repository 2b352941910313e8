"""Everything on disk: manifests, layout, formats, journals and claims."""
