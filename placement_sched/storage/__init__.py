"""Place volumes on storage pools, from the capability reports of Cinder drivers."""
