graph [
  Network "Made up"
  node [ id 0 label "São Paulo" Latitude -23.5 ]
  node [ id 1 label "None" ]
  node [ id 2 label "None" ]
  node [ id 3 label "3 Rivers, East" ]
  node [ id 4 label "Island" ]
  edge [ source 0 target 1 LinkLabel "2.5 Gbps" LinkSpeedRaw 2500000000.0 ]
  edge [ source 0 target 1 ]
  edge [ source 1 target 2 ]
  edge [ source 2 target 2 ]
  edge [ source 2 target 3 ]
]
