"""The embedded switch: BMv2's JSON as native code, behind P4Runtime. Internal to wiresum."""
