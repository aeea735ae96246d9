"""Writing of rainfall files and storm sets as NetCDF or Zarr."""
