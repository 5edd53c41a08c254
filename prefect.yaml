name: calwatch
pull: []
deployments: []
