"""Programs that outlive their source: `dh.export`, `dh.boundary` and the files that hold them."""
