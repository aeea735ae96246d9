"""Every figure that StormGen draws, for reports and for `stormgen.plot`."""
